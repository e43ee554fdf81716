"""One thin module per stage of the graph, with the jobs, schedules and sensors."""
