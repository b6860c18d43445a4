"""Metrics, plots and reports from run logs. Only the architecture diagrams import Theano."""
