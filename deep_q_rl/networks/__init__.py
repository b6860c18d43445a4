"""The networks of the report, as Lasagne layers."""
