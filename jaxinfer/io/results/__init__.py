"""Results to and from jaxinfer's own files."""
