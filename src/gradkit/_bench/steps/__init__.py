"""Whole steps: the forward and every gradient, against whatever else a user might install.

A new row is a subclass of `step.Step` and a line in `suites`. `methods` checks, times and weighs
it. The classes import no framework until they run; the modules named `*_peers` may.
"""
