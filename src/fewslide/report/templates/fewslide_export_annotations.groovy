// Exports the annotations of every image in the open project, for `fewslide init`. For QuPath 0.5 to 0.7.
// Use Run, not Run for project. It replaces its earlier exports, and changes nothing in the project's images.
import qupath.lib.io.PathIO

def folder = new File(buildPathInProject('fewslide-annotations'))
folder.mkdirs()

forEachImage { entry ->
    // The entry's id tells apart slides of one name.
    def file = new File(folder, "${fileOf(entry).getName()}.${entry.getID()}.geojson")
    def reason = otherFrame(entry)
    if (reason) {
        file.delete()  // An earlier version of this script exported such images too.
        skip reason
    }
    def hierarchy = hierarchyOf(entry)
    def objects = annotationsAndPredictions(hierarchy)
    // Once someone has worked among the predictions, fewslide needs them all. It learns from those that were
    // changed or accepted, and must not take the others for background.
    if (isAsImported(hierarchy))
        objects.removeAll { isPrediction(it) }
    PathIO.exportObjectsAsGeoJSON(file, objects, PathIO.GeoJsonExportOptions.FEATURE_COLLECTION)
    return "${objects.size()} objects to ${file.getName()}"
}
