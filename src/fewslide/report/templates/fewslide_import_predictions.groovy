// Imports the output of `fewslide predict` into every image of the open project. For QuPath 0.5 to 0.7.
// Use Run, not Run for project. It skips an image that has predictions already, and says why.
import java.security.MessageDigest
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO

// The folder that was given to --out. For one elsewhere: new File('D:/results/predictions')
def folder = new File(buildPathInProject('predictions'))
// If true, earlier predictions are replaced in the images where nobody has worked on them.
def replaceEarlier = false

def ledger = new File(folder, '.fewslide.json')
if (!ledger.isFile())
    throw new IOException("There is no ${ledger}. Set `folder` to the whole folder that `fewslide predict` wrote.")
def slides = GsonTools.getInstance().fromJson(ledger.getText('UTF-8'), Map).memory.slides ?: [:]
def outputs = slides.collect { stem, slide ->
    def name = (slide.path ?: slide.rows[0].slide).replace('\\', '/').tokenize('/').last()
    [key: slide.key, path: slide.path, name: name, bytes: slide.bytes, size: slide['size']?.collect { it as int },
     file: new File(folder, stem + '.geojson')]
}
def byKey = outputs.groupBy { it.key }
def byName = outputs.groupBy { it.name }

forEachImage { entry ->
    def slide = fileOf(entry)
    if (!slide.isFile())
        skip "there is no file ${slide}"
    def reason = otherFrame(entry)
    if (reason)
        skip reason
    def output = outputOf(slide, byKey, byName[slide.getName()] ?: [])
    def objects = readPredictions(output, sourceOf(entry))

    // Read first, since readImageData takes objects that it cannot read for none, and saving would lose them.
    def present = hierarchyOf(entry)
    def origin = sampledHash(output.file)
    if (annotationsAndPredictions(present).any { isPrediction(it) }) {
        if (present.getRootObject().getMetadata().get('fewslide imported file') == origin)
            return 'it has these predictions already'
        if (!isAsImported(present))
            skip 'it has other predictions, which someone may have worked on. Delete them to import these'
        if (!replaceEarlier)
            skip 'it has other predictions. Set replaceEarlier = true in this script to replace them'
    }

    boolean isOpen = entry == getProjectEntry()
    def imageData = isOpen ? getCurrentImageData() : entry.readImageData()
    def server = imageData.getServer()
    try {
        addPredictions(imageData.getHierarchy(), objects, origin)
        entry.saveImageData(imageData)
    } finally {
        if (!isOpen)
            server.close()
    }
    return "${objects.size()} objects"
}

/** The output that was made from this very file, wherever it has moved and whatever it is called now. */
Map outputOf(File slide, Map byKey, List namesakes) {
    def fitting = byKey[sampledHash(slide)] ?: []
    if (!fitting && slide.getName() ==~ /(?i).*\.(mrxs|vsi|vms|vmu|dcm)/) {
        // The key of such a slide covers several files. It is known by its name, its length and its date.
        fitting = namesakes.findAll {
            def isHere = it.path && new File(it.path).getCanonicalFile() == slide.getCanonicalFile()
            def hasMoved = it.bytes != null && !new File(it.path).exists()
            (isHere || hasMoved) && (it.bytes == null || it.bytes as long == slide.length()) &&
                    slide.lastModified() <= it.file.lastModified()
        }
        if (fitting.size() > 1)
            skip "the predictions of ${fitting.size()} slides of its name fit it"
    }
    if (!fitting)
        skip namesakes ? 'the predictions of that name are of another slide or scan' : 'it has not been predicted'
    return fitting.find { it.name == slide.getName() } ?: fitting[0]
}

/** fewslide's key of a one-file slide: a hash of its length and of 64 blocks spread over it. */
String sampledHash(File file) {
    int blocks = 64, length = 16384
    def digest = MessageDigest.getInstance('SHA-256')
    digest.update(file.length().toString().getBytes('UTF-8'))
    long span = Math.max(file.length() - length, 0L)
    double step = (double) span / (double) (blocks - 1)
    byte[] block = new byte[(int) Math.min(file.length(), (long) length)]
    new RandomAccessFile(file, 'r').withCloseable { reader ->
        for (int index = 0; index < blocks; index++) {
            reader.seek(index == blocks - 1 ? span : (long) (index * step))
            reader.readFully(block)
            digest.update(block)
        }
    }
    return digest.digest().encodeHex().toString().take(16)
}

/** The output's objects, if the image has the size that fewslide saw. */
List readPredictions(Map output, Map source) {
    def (width, height) = sizeOf(source)
    def predicted = output['size']
    if (predicted && predicted != [width, height])
        skip "it has ${width} x ${height} px, but the predicted image had ${predicted.join(' x ')}"
    if (!output.file.isFile())
        skip "there is no file ${output.file}"
    def objects
    try {
        objects = PathIO.readObjects(output.file)
    } catch (Exception error) {
        skip "${output.file.getName()} cannot be read (${error.getMessage()}). Predict the slide again"
    }
    // fewslide 0.2.0 recorded no size.
    def isOutside = { it.getROI().getCentroidX() > width || it.getROI().getCentroidY() > height }
    if (!predicted && (seriesOf(source) > 0 || source.args?.contains('--no-crop') || objects.any(isOutside)))
        skip 'it may not be the part of the file that was predicted. Predict the slide again'
    return objects
}

void addPredictions(hierarchy, List objects, String origin) {
    def (earlier, own) = annotationsAndPredictions(hierarchy).split { isPrediction(it) }
    hierarchy.removeObjects(earlier, true)
    // A region that was annotated before the predictions came does not accept them.
    own.each { it.getMetadata().put('fewslide before import', '1') }
    hierarchy.addObjects(objects)
    def notes = hierarchy.getRootObject().getMetadata()
    notes.put('fewslide imported file', origin)
    notes.put('fewslide imported state', stateOf(hierarchy))
}
