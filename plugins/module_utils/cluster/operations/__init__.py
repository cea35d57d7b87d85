"""Requests that the hub stores, and the worker carries out."""
