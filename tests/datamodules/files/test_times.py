from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import UsageError
from datamodules.files.columns.times import read_times
from datamodules.files.tables import as_input, read_table

STYLES = [
    *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y/%m/%d %H:%M", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M"),
    *("%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%d %B %Y %H:%M", "%b %d, %Y %H:%M", "%d-%b-%Y %H:%M"),
    "%a, %d %b %Y %H:%M:%S +0000",
]


def read(cells, day_first=None):
    table = read_table(as_input(pd.DataFrame({"when": cells, "other": 1}), "edges"))
    return read_times(table, "when", day_first).tolist()


def seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


@given(
    st.lists(st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)), max_size=5),
    st.sampled_from(STYLES),
)
def test_dates_are_read_as_they_were_written(dates, style):
    dates = [
        d.replace(second=0, microsecond=0, tzinfo=UTC) for d in [*dates, datetime(2020, 3, 25)]
    ]
    assert read([date.strftime(style) for date in dates]) == [date.timestamp() for date in dates]


def test_numbers_zones_months_and_typed_dates():
    assert read(["10", "9.5", "-1"]) == [10, 9.5, -1]
    assert read(["2020-01-01T02:00+02:00", "2020-01-01"]) == [seconds(2020, 1, 1)] * 2
    assert read(["12.2019", "01.2020"]) == [seconds(2019, 12, 1), seconds(2020, 1, 1)]
    assert read(pd.to_datetime(["2020-02-01"])) == [seconds(2020, 2, 1)]
    assert read(["01/02/2020"], day_first=True) == [seconds(2020, 2, 1)]
    assert read(["01/02/2020"], day_first=False) == [seconds(2020, 1, 2)]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        (["01/01/2020", "01/02/2020"], "'01/02/2020'.* the day or the month could be first"),
        (["13/02/21", "14/02/22"], "the day or the year could be first"),
        (["13/02/2020", "02/13/2020"], "has the day first, but '02/13/2020'"),
        (["2020-01-01", "2020-13-01"], "'2020-13-01'.* cannot be read"),
        (["2020-01-01", "31.02.2020"], "'31.02.2020'.* cannot be read"),
        (["2020-01-01", "March 3"], "'March 3'.* cannot be read"),
        (["2020-01-01", "now"], "'now'.* cannot be read"),
    ],
)
def test_an_unclear_date_is_refused_with_the_cause(cells, cause):
    with pytest.raises(UsageError, match=cause):
        read(cells)
