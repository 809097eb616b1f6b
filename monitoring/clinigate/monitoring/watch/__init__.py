"""Checks that run by themselves: stored windows, the schedule, alerts and the webhook."""
