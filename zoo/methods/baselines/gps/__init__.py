"""GraphGPS: message passing beside attention over all nodes."""
