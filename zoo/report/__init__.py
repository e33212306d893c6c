"""A fit or a comparison as a page with nothing to fetch, as figures, and in a notebook."""
