"""Fire and smoke recognition in JAX: MFFLNet for video, BCFS-Net for images."""
