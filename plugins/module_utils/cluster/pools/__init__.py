"""Pools: namespaces with a GPU quota, and the policies that keep them apart."""
