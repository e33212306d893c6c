"""Which columns are an edge's ends, and which ids are the same node."""

from pathlib import Path
from random import Random

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules import GraphFiles, UsageError
from datamodules.files.edges.edge_table import read_pairs

PAIRS = [(u, (u + step) % 30) for u in range(30) for step in (1, 7)]
RATED = sorted({(Random(n).randint(1, 12), Random(-n - 999).randint(1, 15)) for n in range(90)})


def write(name, header, row, pairs=PAIRS):
    """`row` has the ends u and v, the row's number n, a small number k and a word w."""
    rows = (
        row.format(u=u, v=v, n=n, k=n % 3 + 1, w=("likes", "knows", "pays")[n // 2 % 3])
        for n, (u, v) in enumerate(pairs)
    )
    Path(name).write_text("\n".join([header, *rows]).strip() + "\n")
    return name


def node_table(header="id,size,label", row="{u},{k}.5,{w}", ids=range(30)):
    return write("n.csv", header, row, [(node, 0) for node in ids])


def listed(spec=None, **options):
    graph = GraphFiles(**options).read(spec)
    return [(graph.ids[u], graph.ids[v]) for u, v in graph.edge_index.T.tolist()]


def named(prefix="", pairs=PAIRS):
    return [(f"{prefix}{u}", f"{prefix}{v}") for u, v in pairs]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("~id,~from,~to,~label", "10{n},{u},{v},road"),
        (":TYPE,:END_ID,since:int,:START_ID", "{w},{v},200{k},{u}"),
        ("id:ID,:START_ID(Site),:END_ID(Site)", "e{n},{u},{v}"),
        ("_id,_type,_start,_end", "{n},{w},{u},{v}"),
        ("_key,_to,_from", "{n},{v},{u}"),
        ("id,label,inV,outV", "{n},{w},{v},{u}"),
        ("T.id,T.label,OUT.id,IN.id", "{n},{w},{u},{v}"),
        ("Kind,SourceNodeId,TargetNodeId", "{w},{u},{v}"),
        ("fare,srcid,dstid", "{k},{u},{v}"),
        ("start_time,end_time,start_station_id,end_station_id", "{n},{n},{u},{v}"),
        ("when,receiver,sender", "2024-01-0{k},{v},{u}"),
        ("year,gene_a,gene_b,score_a,score_b", "201{k},{u},{v},{k},{k}"),
        ("transaction_id,ann,bob,amount", "9{n},{u},{v},{k}.5"),
        ("person,friend,from,to", "{u},{v},199{k},200{k}"),
        ("u,v,x1,x2", "{u},{v},{k},{n}"),
        ("head,relation,tail", "{u},{k},{v}"),
        ("", "2024-01-0{k},{u},{v}"),
        ("", "{u} {w} {v}"),
    ],
)
@pytest.mark.parametrize("with_nodes", [False, True])
def test_the_ends_are_found(header, row, with_nodes):
    nodes = node_table() if with_nodes else None
    assert listed(nodes=nodes, edges=write("e.txt", header, row)) == named()


@given(st.permutations([("~id", "e{n}"), ("~from", "{u}"), ("~to", "{v}"), ("cost", "{k}")]))
def test_the_order_of_the_columns_does_not_matter(columns):
    assert listed(edges=write("e.csv", *map(",".join, zip(*columns, strict=True)))) == named()


@pytest.mark.parametrize("header", ["", "subject\tpredicate\tobject", "who\tverb\twhom"])
def test_a_triples_relation_is_an_edge_feature(header):
    graph = GraphFiles(edges=write("train.txt", header, "e{u}\t{w}\te{v}")).read(None)
    assert len(graph.ids) == 30 and graph.edge_attr.sum(0).tolist() == [20, 20, 20]
    assert listed(edges="train.txt") == named("e")


@pytest.mark.parametrize(
    ("header", "row", "ends"),
    [
        ("", "{u} {k} {v}", ("column 1", "column 3")),
        ("source,target,src,dst", "{w},{w},{u},{v}", ("src", "dst")),
        ("team,ann,bob", "{w},p{u},p{v}", ("ann", "bob")),
        ("user,item,from_city,to_city", "u{k},i{n},{u},{v}", ("from_city", "to_city")),
    ],
)
def test_two_readings_are_refused_with_flags_that_choose(header, row, ends):
    with pytest.raises(UsageError, match=f"--data.source_column '?{ends[0]}'? --data.target_c"):
        listed(edges=write("e.txt", header, row))
    found = listed(edges="e.txt", source_column=ends[0], target_column=ends[1], bipartite=False)
    assert found == named("p" * (header == "team,ann,bob"))


def test_an_end_may_count_the_rows():
    tree = [(u, u // 2) for u in range(1, 30)]
    edges = write("e.csv", "employee_id,manager_id,dept", "{u},{v},{w}", tree)
    assert listed(edges=edges) == named(pairs=tree)


@pytest.mark.parametrize(
    "header", ["~id,size:double,team:string", "siteId:ID(Site),size:float,team", "_id,size,team"]
)
def test_a_databases_node_table(header):
    files = {"nodes": node_table(header), "edges": write("e.csv", "~from,~to", "{u},{v}")}
    graph = GraphFiles(**files, target="team").read(None)
    assert graph.x.shape == (30, 1) and graph.classes == ["knows", "likes", "pays"]
    assert listed(**files, target="team") == named()


def test_an_id_that_the_edges_do_not_use_gives_way():
    nodes = node_table("id,size,label,new_id", "7000{u},{k}.5,{w},{u}", range(29, -1, -1))
    assert listed(nodes=nodes, edges=write("e.csv", "from,to", "{u},{v}")) == named()


def test_rows_without_ids_must_show_where_they_count_from():
    nodes = node_table("size,label", "{k}.5,{w}")
    assert listed(nodes=nodes, edges=write("e.csv", "from,to", "{u},{v}")) == named()
    with pytest.raises(UsageError, match="from 0 or from 1"):
        listed(nodes=nodes, edges=write("e.csv", "from,to", "{u},{v}", PAIRS[2:30]))


@pytest.mark.parametrize("header", ["user_id,item_id,rating", "USERID,ItemID,stars"])
def test_users_and_items_have_their_own_ids(header):
    edges = write("r.csv", header, "{u},{v},{k}", RATED)
    assert listed(edges=edges) == [(f"user:{u}", f"item:{v}") for u, v in RATED]
    data = GraphFiles(edges=edges)
    assert len(data.graph.ids) == 12 + 15
    assert len(GraphFiles(edges=edges, bipartite=False).graph.ids) == 15
    for pair in ("3,4", "user:3,item:4"):
        found = read_pairs(Path(write("p.csv", "source,target", pair, [(0, 0)])), data.graph)
        assert [data.graph.ids[node] for node in found[0]] == ["user:3", "item:4"]
    apart = write("r.csv", header, "{u},{v},{k}\n1,2,{k}", [(3, 4)])
    assert listed(data.spec, edges=apart)[0] == ("user:3", "item:4")


@pytest.mark.parametrize("header", ["bee,flower", ""])
def test_ends_that_may_be_two_kinds_are_refused(header):
    edges = write("r.csv", header, "{u},{v}", RATED)
    with pytest.raises(UsageError, match=r"--data.bipartite true.*--data.bipartite false"):
        listed(edges=edges)
    sizes = [len(GraphFiles(edges=edges, bipartite=b).read(None).ids) for b in (True, False)]
    assert sizes == [27, 15]


def test_a_table_of_nodes_does_not_settle_the_kinds():
    nodes = node_table("bee,size,label", ids=range(1, 16))
    edges = write("r.csv", "bee,flower", "{u},{v}", RATED)
    with pytest.raises(UsageError, match=r"--data\.bipartite true"):
        listed(nodes=nodes, edges=edges)
    assert listed(nodes=nodes, edges=edges, bipartite=True) == [
        (str(u), f"flower:{v}") for u, v in RATED
    ]


def test_ends_with_any_names_are_one_kind_if_their_cells_say_so():
    for pairs in (PAIRS, sorted(map(sorted, PAIRS))):
        assert listed(edges=write("e.csv", "ann,bob", "{u},{v}", pairs)) == named(pairs=pairs)


@pytest.mark.parametrize("header", ["source,target", "user_id,friend_id", "user1,user2"])
def test_ends_of_one_kind_share_their_ids(header):
    assert listed(edges=write("r.csv", header, "{u},{v}", RATED)) == named(pairs=RATED)


def test_a_table_of_one_kind_gets_the_other_from_the_edges():
    nodes = node_table("movieId,size,label", ids=range(1, 16))
    edges = write("r.csv", "userId,movieId", "{u},{v}", RATED)
    assert listed(nodes=nodes, edges=edges) == [(f"user:{u}", str(v)) for u, v in RATED]
    assert GraphFiles(nodes, edges).graph.labelled.tolist() == [True] * 15 + [False] * 12
    with pytest.raises(UsageError, match="not clear which kind"):
        listed(nodes=node_table(ids=range(1, 16)), edges=edges)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("{u},{v}.0", r"'0.0' and '0' \(line 2\)"),
        ("{u}.00,{v}.0", r"'0.00' and '0.0'"),
        ("{u:03},{v}", "'000' and '0'|'001' and '1'"),
        ("{u},1.2345{k}E+11", "rounded"),
    ],
)
def test_one_number_in_two_spellings_is_refused(row, message):
    with pytest.raises(UsageError, match=message):
        listed(edges=write("e.csv", "source,target", row))


@pytest.mark.parametrize(
    ("row", "place", "message"),
    [
        (("NaN", 3), 9, "line 11: 'NaN' stands among"),
        ((3, "#REF!"), 9, "'#REF!' stands among"),
        (("no.", "no."), 0, "line 2: 'no.' stands among"),
        (("Total", 870), 60, "line 62: 'Total'"),
        (("Zoe\u03081", "Zo\u00eb1"), 9, "look the same"),
    ],
)
def test_a_stray_cell_is_no_node(row, place, message):
    with pytest.raises(UsageError, match=message):
        listed(edges=write("e.csv", "from,to", "{u},{v}", [*PAIRS[:place], row, *PAIRS[place:]]))


@pytest.mark.parametrize("prefix", ["n", "user"])
def test_a_first_edge_is_not_dropped_as_a_header(prefix):
    pairs = named(prefix, [(1, 2), *((u + 3, v + 3) for u, v in PAIRS)])
    with pytest.raises(UsageError, match="could be an edge or the header"):
        listed(edges=write("e.csv", "", "{u},{v}", pairs))


def test_a_lone_hashtag_is_no_comment():
    pairs = [*named("n"), ("#tag", "n3")]
    assert listed(edges=write("e.csv", "from,to", "{u},{v}", [*pairs, ("#n3", "n9")])) == pairs


def test_a_table_that_lacks_an_end_is_refused():
    with pytest.raises(UsageError, match="no two columns of ids"):
        listed(edges=write("e.csv", "target,weight,date", "{u},{k},2024-01-0{k}"))


def test_ids_that_only_look_alike_stay_apart():
    pairs = [("1.1", "1.10"), ("007", "7"), ("1E3", "1000")]
    assert listed(edges=write("e.csv", "source,target", "{u},{v}", pairs)) == pairs


@pytest.mark.parametrize("unknown_nodes", ["refuse", "add", "drop"])
@pytest.mark.parametrize(
    ("node", "end", "message"),
    [
        ("{u}", "{u}.0,{v}", "'0.0' and the nodes' '0' differ"),
        ("{u}.0", "{u},{v}", "'0' and the nodes' '0.0' differ"),
        ("{u:03}", "{u},{v}", "'0' and the nodes' '000' differ"),
        ("n{u}", "N{u},n{v}", "'N0' and the nodes' 'n0' differ"),
    ],
)
def test_ends_in_another_spelling_are_no_new_nodes(node, end, message, unknown_nodes):
    nodes, edges = node_table(row=node + ",{k}.5,{w}"), write("e.csv", "source,target", end)
    with pytest.raises(UsageError, match=message):
        listed(nodes=nodes, edges=edges, unknown_nodes=unknown_nodes)


def test_ids_stored_as_floats():
    edges = pd.DataFrame(PAIRS, columns=["source", "target"]) + 12345678901
    edges.astype({"target": float}).to_parquet("e.parquet")
    nodes = node_table(ids=range(12345678901, 12345678931))
    assert listed(nodes=nodes, edges="e.parquet") == named(pairs=edges.to_numpy())
    edges.astype("float32").to_parquet("e.parquet")
    with pytest.raises(UsageError, match="not exact above 16,777,216"):
        listed(edges="e.parquet")


@pytest.mark.parametrize("row", ["{u},1,0,{k},{w}", "n{u},{k}.5,{w}", "{u},{w}", "n{u},{w}"])
def test_a_missing_header_is_named(row):
    with pytest.raises(UsageError, match=r"line 1: .* the header is missing"):
        listed(nodes=node_table("", row), edges=write("e.csv", "from,to", "{u},{v}"))


@pytest.mark.parametrize("header", ["id,0,1,label", "id,2019,2024,label", "id,5,2,label"])
def test_columns_may_be_named_by_numbers(header):
    assert GraphFiles(node_table(header, "n{u},{k}.5,1.{n},{w}")).read(None).x.shape == (30, 2)


def test_a_content_file_needs_no_header():
    nodes = write("p.content", "", "{u}\t{k}.5\t0.{n}\t{w}", [(u, 0) for u in range(30)])
    graph = GraphFiles(nodes, write("p.cites", "", "{u}\t{v}")).read(None)
    assert graph.x.shape == (30, 2) and graph.classes == ["knows", "likes", "pays"]


def test_a_matrix_without_names_is_no_list_of_edges():
    Path("e.txt").write_text("0 1 1 0\n1 0 1 0\n1 1 0 1\n0 0 1 0\n")
    with pytest.raises(UsageError, match="adjacency matrix"):
        listed(edges="e.txt")
