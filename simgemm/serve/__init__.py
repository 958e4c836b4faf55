"""The live page: a server on loopback that runs a case again whenever one of its controls moves."""
