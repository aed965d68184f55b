// ---- Shared by fewslide's two scripts ----

/** Runs the action on each image. One that fails is named, and the others go on. */
void forEachImage(Closure action) {
    def entries = getProject().getImageList()
    int skipped = 0
    for (entry in entries) {
        try {
            println "${entry.getImageName()}: ${action(entry)}"
        } catch (Exception error) {
            if (error instanceof InterruptedException)
                throw error
            skipped++
            println "Skipped ${entry.getImageName()}: ${error.getMessage() ?: error}"
        }
    }
    println "${entries.size() - skipped} of ${entries.size()} images done, ${skipped} skipped"
}

void skip(String reason) {
    throw new IOException(reason)
}

File fileOf(entry) {
    def uris = entry.getURIs()
    def path = uris.size() == 1 ? qupath.lib.common.GeneralTools.toPath(uris[0]) : null
    if (path == null)
        skip 'it is not one local file'
    return path.toFile()
}

/** How QuPath opens the entry, as the project file has it. A pyramid that QuPath adds moves no pixel. */
Map sourceOf(entry) {
    def gson = qupath.lib.io.GsonTools.getInstance()
    def builder = gson.fromJson(gson.toJson(entry.getServerBuilder(), builderClass()), Map)
    return builder.builderType == 'pyramidize' ? builder.builder : builder
}

Class builderClass() {
    return qupath.lib.images.servers.ImageServerBuilder.ServerBuilder
}

int seriesOf(Map source) {
    return source.args?.contains('--series') ? source.args[source.args.indexOf('--series') + 1] as int : 0
}

/** The width and height, from the project if it has them and else from the file. */
List sizeOf(Map source) {
    if (source.metadata?.width)
        return [source.metadata.width as int, source.metadata.height as int]
    def gson = qupath.lib.io.GsonTools.getInstance()
    return gson.fromJson(gson.toJson(source), builderClass()).build().withCloseable { [it.getWidth(), it.getHeight()] }
}

/** Why coordinates in the entry are not those of its file as fewslide reads it, or null if they may be. */
String otherFrame(entry) {
    def source = sourceOf(entry)
    if (source.builderType != 'uri' || source.args?.contains('--dims'))
        return 'QuPath shows it rotated, cropped or otherwise transformed'
    // Of a file's series of one size, fewslide reads the first.
    if (seriesOf(source) > 0 && !fileOf(entry).exists())
        skip "there is no file ${fileOf(entry)}"
    def isTwin = { series ->
        try {
            return sizeOf(source + [args: ['--series', series.toString()], metadata: null]) == sizeOf(source)
        } catch (Exception ignored) {
            return false  // QuPath opens no label or overview as an image.
        }
    }
    return (0..<seriesOf(source)).any(isTwin) ? 'fewslide reads another series of its file' : null
}

/** The open image may have changes that are not saved yet. */
def hierarchyOf(entry) {
    def hierarchy = entry == getProjectEntry() ? getCurrentHierarchy() : entry.readHierarchy()
    if (hierarchy == null)
        skip 'its objects cannot be read'
    return hierarchy
}

/** QuPath clears the measurements of a shape whose outline is edited, but keeps its metadata. */
boolean isPrediction(object) {
    return object.getMeasurementList().containsKey('fewslide prediction') ||
            object.getMetadata().containsKey('fewslide prediction')
}

boolean isFromBeforeImport(object) {
    return object.getMetadata().containsKey('fewslide before import')
}

List annotationsAndPredictions(hierarchy) {
    return hierarchy.getAllObjects(false).findAll { it.isAnnotation() || isPrediction(it) }.toList()
}

/** A hash that changes when a prediction or a later annotation is added, deleted, reshaped or reclassified. */
String stateOf(hierarchy) {
    def lines = annotationsAndPredictions(hierarchy).findAll { !isFromBeforeImport(it) }.collect {
        def roi = it.getROI()
        [it.getID(), it.getPathClass(), roi.getBoundsX(), roi.getBoundsY(), roi.getArea()].join(' ')
    }
    return lines.sort().join('\n').sha256()
}

boolean isAsImported(hierarchy) {
    def imported = hierarchy.getRootObject().getMetadata().get('fewslide imported state')
    return imported != null && imported == stateOf(hierarchy)
}
