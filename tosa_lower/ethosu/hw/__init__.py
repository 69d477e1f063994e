"""The Ethos-U55 and U65 as the compiler and the simulator both see them. Each fact once."""
