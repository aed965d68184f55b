// Exports the annotations of every image in the open project, for `fewslide init`. For QuPath 0.5 and 0.6.
// Use Run, not Run for project. It replaces its earlier exports, and changes nothing in the project's images.
import qupath.lib.common.GeneralTools
import qupath.lib.io.PathIO

def folder = new File(buildPathInProject('fewslide-annotations'))
folder.mkdirs()

for (entry in getProject().getImageList()) {
    def uris = entry.getURIs()
    def slide = uris.size() == 1 ? GeneralTools.toPath(uris[0]) : null
    if (slide == null) {
        println "Skipped ${entry.getImageName()}: it is not one local file"
        continue
    }
    // The open image may have changes that are not saved yet.
    def hierarchy = entry == getProjectEntry() ? getCurrentHierarchy() : entry.readHierarchy()
    // fewslide's own boxes go too, since someone may have corrected them.
    def boxes = hierarchy.getDetectionObjects().findAll { it.getMeasurementList().containsKey('fewslide prediction') }
    def objects = hierarchy.getAnnotationObjects().toList() + boxes.toList()
    // The entry's id tells apart slides of one name.
    def file = new File(folder, "${slide.getFileName()}.${entry.getID()}.geojson")
    PathIO.exportObjectsAsGeoJSON(file, objects, PathIO.GeoJsonExportOptions.FEATURE_COLLECTION)
    println "${objects.size()} objects: ${file.getName()}"
}
