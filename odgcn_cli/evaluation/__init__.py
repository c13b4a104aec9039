"""Matching, AP, intervals and operating points: numbers only."""
