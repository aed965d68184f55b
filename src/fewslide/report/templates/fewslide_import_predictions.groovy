// Imports the output of `fewslide predict` into every image of the open project. For QuPath 0.5 and 0.6.
// Use Run, not Run for project. It deletes nothing, and skips an image that has predictions already.
import qupath.lib.common.GeneralTools
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO

// The folder that was given to --out. For one elsewhere: new File('D:/results/predictions')
def folder = new File(buildPathInProject('predictions'))

// fewslide's ledger says which slide each output belongs to.
def outputs = GsonTools.getInstance().fromJson(new File(folder, '.fewslide.json').getText('UTF-8'), Map).memory.slides
def entries = getProject().getImageList().findAll { it.getURIs().size() == 1 && GeneralTools.toPath(it.getURIs()[0]) != null }
def pathOf = { entry -> GeneralTools.toPath(entry.getURIs()[0]) }
def paths = entries.collect(pathOf)
def tail = { path, depth -> path.toString().replace('\\', '/').tokenize('/').takeRight(depth) }

for (entry in entries) {
    // The file's name, with as many of its folders as it takes to tell it from other slides of that name.
    def slide = pathOf(entry)
    def others = paths.findAll { it.getFileName() == slide.getFileName() && it != slide }
    def fitting = { n -> outputs.findAll { stem, it -> tail(it.path ?: it.rows[0].slide, n) == tail(slide, n) } }
    def depth = (1..99).find { n -> others.every { tail(it, n) != tail(slide, n) } && fitting(n).size() < 2 }
    def found = fitting(depth ?: 99)
    if (found.size() != 1) {
        println "Skipped ${entry.getImageName()}: ${found.size()} predictions fit it"
        continue
    }
    boolean isOpen = entry == getProjectEntry()
    def imageData = isOpen ? getCurrentImageData() : entry.readImageData()
    def hierarchy = imageData.getHierarchy()
    def present = hierarchy.getAnnotationObjects().toList() + hierarchy.getDetectionObjects().toList()
    if (present.any { it.getMeasurementList().containsKey('fewslide prediction') }) {
        println "Skipped ${entry.getImageName()}: it has predictions already"
    } else {
        def objects = PathIO.readObjects(new File(folder, found.keySet().first() + '.geojson'))
        hierarchy.addObjects(objects)
        entry.saveImageData(imageData)
        println "${objects.size()} objects: ${entry.getImageName()}"
    }
    if (!isOpen)
        imageData.getServer().close()
}
