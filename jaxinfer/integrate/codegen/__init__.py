"""From a jaxpr to the text of a kernel."""
