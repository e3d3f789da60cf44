"""The default method: passes that correct a pool to exact totals, and its reduction in memory."""
