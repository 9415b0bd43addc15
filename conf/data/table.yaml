# A table of your own.
defaults:
  - _self_
  - /options/table_format@_here_

_target_: flowrun.data.tables.dataset.TableDataset
path: ???  # Path of a CSV, TSV, .csv.gz, .xlsx, .jsonl, Parquet, .npy or .npz file.
columns: null  # Columns to use, such as [a,b] or [x*]. The default is all but counters, identifiers and free text.
exclude: null  # Columns to ignore.
condition: null  # Columns to condition on. They are not modeled.
categorical: null  # Columns to treat as categorical, whatever their values.
discrete: null  # Numeric columns in which each recurring value is a point mass. The default is to detect point masses.
grid: null  # Step between a column's values, such as [mass:25]. A step of 0 makes it continuous.
bounds: null  # Range of a column's samples, such as [angle:0:90].
warp: null  # Columns to map towards a normal with a spline. The default is the skewed, heavy-tailed and bounded ones.
min_category_count: 5  # Minimum number of rows of a category that is stored by name. Rarer ones become "(other)".
validation: 0.1  # Fraction of the rows that selects the best weights.
test: 0.1  # Fraction of the rows that `evaluate` uses.
split_seed: 0  # Random seed for the split. It is separate from seed, so that all seeds share their test rows.
