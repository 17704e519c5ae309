"""From footage to alarms: windows, tiles, the decision rule, and what an operator is shown."""
