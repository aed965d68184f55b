"""From predictions or annotations to numbers by slide and case. Nothing here runs a network."""
