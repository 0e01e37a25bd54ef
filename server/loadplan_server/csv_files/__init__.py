"""Reading CSV files as spreadsheets and other programs save them."""
