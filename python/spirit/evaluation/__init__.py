"""What every task's metrics share: paired predictions, AP, intervals, tables and figures."""
