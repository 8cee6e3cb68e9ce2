"""Has Gmsh mesh the unit square or cube: make.py KIND SIZE VERSION text|binary PATH [OPTION...]

The files beside this script come from Gmsh 4.15, with these arguments:

    triangles 0.1 4.1 text files/triangles.msh
    mixed 0.2 2.2 text files/mixed.msh
    tetrahedra 0.25 4.1 binary files/tetrahedra.msh gaps
    hexahedra 0.25 2.2 binary files/hexahedra.msh
"""

import sys

import gmsh


def make(kind, size, version, form, path, *options):
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    model, occ = gmsh.model, gmsh.model.occ
    dims = 2 if kind in ("triangles", "mixed") else 3
    # Two halves, which meet at x = 1/2.
    if dims == 2:
        halves = [occ.addRectangle(x, 0, 0, 0.5, 1) for x in (0, 0.5)]
    else:
        halves = [occ.addBox(x, 0, 0, 0.5, 1, 1) for x in (0, 0.5)]
    occ.fragment([(dims, halves[0])], [(dims, halves[1])])
    stray = occ.addPoint(0.3, 0.3, 0) if "stray" in options else None
    occ.synchronize()

    def within(dims, x0, x1):
        found = model.getEntitiesInBoundingBox(x0 - 1e-3, -1, -1, x1 + 1e-3, 2, 2, dims)
        return [tag for _, tag in found]

    model.addPhysicalGroup(dims, within(dims, 0, 1), 1, "domain")
    model.addPhysicalGroup(dims, within(dims, 0, 0.5), 2, "Left half")
    model.addPhysicalGroup(dims - 1, within(dims - 1, 0, 0), 1, "inlet")
    model.addPhysicalGroup(dims - 1, within(dims - 1, 0, 0) + within(dims - 1, 1, 1), 7)
    if stray:
        model.addPhysicalGroup(0, [stray], 3, "stray")
    for name in ("Min", "Max"):
        gmsh.option.setNumber(f"Mesh.MeshSize{name}", float(size))
    if kind == "mixed":
        model.mesh.setRecombine(2, within(2, 0, 0.5)[0])
    if kind == "hexahedra":
        model.mesh.setTransfiniteAutomatic()
    gmsh.option.setNumber("Mesh.ElementOrder", 2 if "quadratic" in options else 1)
    model.mesh.generate(dims)
    for _ in range(options.count("refine")):
        model.mesh.refine()
    if "gaps" in options:
        old = model.mesh.getNodes()[0]
        model.mesh.renumberNodes(old, [5 + 3 * (7919 * int(tag) % 100003) for tag in old])
    if "partitioned" in options:
        model.mesh.partition(2)
    gmsh.option.setNumber("Mesh.SaveParametric", "parametric" in options)
    gmsh.option.setNumber("Mesh.MshFileVersion", float(version))
    gmsh.option.setNumber("Mesh.Binary", form == "binary")
    gmsh.write(path)
    gmsh.finalize()


if __name__ == "__main__":
    make(*sys.argv[1:])
