separator: null  # Column separator: comma, semicolon, tab, pipe or space. The default is to detect it.
decimal: null  # Decimal mark: point or comma. The default is to detect it.
header: null  # Whether the first row has the column names. The default is to detect it.
encoding: null  # Text encoding, if it is not UTF-8, UTF-16 or Windows-1252.
missing: null  # Cells that mean a missing value, such as [-999]. The default is the common spellings.
day_first: null  # Whether a date such as 03/04/2024 has the day first. The default is to detect it.
sheet: null  # Name of the worksheet, if a workbook has several tables.
