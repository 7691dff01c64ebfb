#include "chat/intact_files.h"

#include "base/checked.h"

bool intact_files_has(IntactFiles *files, Digest digest) {
    pthread_mutex_lock(&files->lock);
    bool found = false;
    for (size_t i = 0; !found && i < size_min(files->added, INTACT_FILES_KEPT); i++) {
        found = digest_equal(files->latest[i], digest);
    }
    pthread_mutex_unlock(&files->lock);
    return found;
}

void intact_files_add(IntactFiles *files, Digest digest) {
    pthread_mutex_lock(&files->lock);
    files->latest[files->added++ % INTACT_FILES_KEPT] = digest;
    pthread_mutex_unlock(&files->lock);
}
