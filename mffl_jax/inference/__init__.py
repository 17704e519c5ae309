"""From images, videos and streams to probabilities and alarms."""
