/* The part of the stand-in driver that unpacks a fatbin with one image. NVIDIA does not document
 * the layout. tests/link/test_compression.py holds this and cuobjdump to the same cubins. */

#define FATBIN_MAGIC 0xba55ed50u
enum { FATBIN_PTX = 1, FATBIN_CUBIN = 2 };
enum { FATBIN_LZ4 = 0x2000, FATBIN_ZSTD = 0x8000, FATBIN_FOR_ONE_ARCH = 0x100000 };

typedef struct {
    uint32_t magic;
    uint16_t version, header_bytes;
    uint64_t body_bytes;
    /* The header of the first entry follows. */
    uint16_t kind, entry_version;
    uint32_t entry_header_bytes;
    uint64_t padded_bytes;
    uint32_t compressed_bytes, options_offset, code_version, arch, name_offset, name_bytes;
    uint64_t flags, reserved, unpacked_bytes;
} fatbin;

/* In LZ4, a length of 15 goes on in further bytes, up to the first that is not 255. */
static size_t lz4_length(size_t length, const unsigned char **at, const unsigned char *end) {
    for (int goes_on = length == 15; goes_on && *at < end; ++*at) {
        length += **at;
        goes_on = **at == 255;
    }
    return length;
}

/* An LZ4 block alternates between literal bytes and copies of earlier output. This returns the
 * number of bytes that it wrote, or 0 if the block is damaged. */
static size_t lz4_decompress(void *output, size_t capacity, const void *input, size_t input_bytes) {
    unsigned char *out = output;
    const unsigned char *at = input;
    const unsigned char *end = at + input_bytes;
    size_t written = 0;
    while (at < end) {
        unsigned token = *at++;
        size_t literals = lz4_length(token >> 4, &at, end);
        if (literals > (size_t)(end - at) || literals > capacity - written)
            return 0;
        memcpy(out + written, at, literals);
        at += literals;
        written += literals;
        if (end - at < 2)
            break;

        size_t distance = at[0] + 256u * at[1];
        at += 2;
        size_t copied = 4 + lz4_length(token & 15, &at, end);
        if (!distance || distance > written || copied > capacity - written)
            return 0;
        for (size_t stop = written + copied; written < stop; written++)
            out[written] = out[written - distance];
    }
    return at == end ? written : 0;
}

static size_t zstd_decompress(void *output, size_t capacity, const void *input, size_t bytes) {
    size_t (*decompress)(void *, size_t, const void *, size_t);
    void *zstd = dlopen("libzstd.so.1", RTLD_NOW);
    if (!zstd)
        return 0;
    *(void **)&decompress = dlsym(zstd, "ZSTD_decompress");
    return decompress(output, capacity, input, bytes);
}

/* Returns the image with a zero byte after it, or NULL if the fatbin is damaged or not
 * compressed. */
static char *unpack_fatbin(const fatbin *packed) {
    if (packed->version != 1 || !(packed->flags & (FATBIN_LZ4 | FATBIN_ZSTD))
        || packed->body_bytes != packed->entry_header_bytes + packed->padded_bytes
        || packed->compressed_bytes > packed->padded_bytes)
        return NULL;
    const char *payload = (const char *)packed + packed->header_bytes + packed->entry_header_bytes;
    size_t bytes = packed->unpacked_bytes;
    char *image = calloc(bytes + 1, 1);
    size_t written = packed->flags & FATBIN_ZSTD
                         ? zstd_decompress(image, bytes, payload, packed->compressed_bytes)
                         : lz4_decompress(image, bytes, payload, packed->compressed_bytes);
    if (written == bytes)
        return image;
    free(image);
    return NULL;
}

typedef struct known_fatbin {
    struct known_fatbin *next;
    const char *image;
    size_t bytes;
    char content[];
} known_fatbin;

/* Like unpack_fatbin, but unpacks equal fatbins only once, because some tests load a kernel
 * thousands of times. An image is never freed, so a recorded launch can point to it. */
static const char *fatbin_image(const fatbin *packed) {
    static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
    static known_fatbin *list;
    size_t bytes = packed->header_bytes + packed->body_bytes;
    pthread_mutex_lock(&list_lock);
    known_fatbin *known = list;
    while (known && (known->bytes != bytes || memcmp(known->content, packed, bytes)))
        known = known->next;
    if (!known) {
        known = malloc(sizeof *known + bytes);
        *known = (known_fatbin){.next = list, .image = unpack_fatbin(packed), .bytes = bytes};
        memcpy(known->content, packed, bytes);
        list = known;
    }
    pthread_mutex_unlock(&list_lock);
    return known->image;
}
