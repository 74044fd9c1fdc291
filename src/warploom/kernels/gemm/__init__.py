"""The GEMMs: one kernel for each architecture, behind one interface. See `architecture`."""
