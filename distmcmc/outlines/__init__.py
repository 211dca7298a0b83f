"""What the counts say about one region and the edge at its outline, without any chain."""
