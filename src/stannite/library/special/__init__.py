"""Special functions, written in the IR so that they vectorize and agree across back ends."""
