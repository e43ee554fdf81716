"""Nowcasters: estimates of the settled values of recent reports."""
