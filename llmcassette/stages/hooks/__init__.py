"""The options that we share with vcrpy: its filters, hooks and matchers, which get its own kinds of object."""
