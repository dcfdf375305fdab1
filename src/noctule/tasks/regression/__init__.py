"""Regression: each case has one number, which is predicted with an interval."""
