"""The default method: X = scores @ loadings + noise + outliers. See docs/auto.md.

`selection` refines several `starts` on a `sample` of the rows and selects one `model`; `rows` then
fits every row to it. `solver` runs both on a problem.
"""
