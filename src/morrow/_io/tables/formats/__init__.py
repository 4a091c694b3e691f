"""Text files, workbooks and .tsf files to frames."""
