"""Tables: reading and writing files, inferring column types, and transforming rows for a flow."""
