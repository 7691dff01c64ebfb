#include "chat/parse/piece_queue.h"

typedef struct {
    PieceKind kind;
    size_t start;
    size_t length;
} Record;

static size_t record_count(const PieceQueue *queue) {
    return queue->records.length / sizeof(Record);
}

static Record *records(const PieceQueue *queue) {
    return (Record *)queue->records.bytes;
}

void piece_queue_add(PieceQueue *queue, PieceKind kind, Slice text) {
    bool is_flowing = kind == PIECE_TEXT || kind == PIECE_REASONING || kind == PIECE_ARGUMENTS;
    if (is_flowing && text.length == 0) {
        return;
    }
    if (queue->taken == record_count(queue)) {
        queue->taken = 0;
        queue->confirmed = 0;
        buffer_truncate(&queue->records, 0);
        buffer_truncate(&queue->bytes, 0);
    }
    size_t count = record_count(queue);
    if (is_flowing && count > 0 && records(queue)[count - 1].kind == kind) {
        records(queue)[count - 1].length += text.length;
    } else {
        Record record = {kind, queue->bytes.length, text.length};
        buffer_append(&queue->records, &record, sizeof record);
    }
    buffer_append(&queue->bytes, text.bytes, text.length);
}

void piece_queue_confirm(PieceQueue *queue) {
    queue->confirmed = record_count(queue);
}

void piece_queue_retract(PieceQueue *queue) {
    if (queue->confirmed < record_count(queue) && !queue->bytes.failed) {
        buffer_truncate(&queue->bytes, records(queue)[queue->confirmed].start);
        buffer_truncate(&queue->records, queue->confirmed * sizeof(Record));
    }
}

bool piece_queue_peek(const PieceQueue *queue, size_t ahead, Piece *piece) {
    if (queue->taken + ahead >= queue->confirmed || queue->bytes.failed) {
        return false;
    }
    const Record *record = &records(queue)[queue->taken + ahead];
    const char *bytes = buffer_slice(&queue->bytes).bytes;
    *piece = (Piece){record->kind, {bytes + record->start, record->length}};
    return true;
}

void piece_queue_pop(PieceQueue *queue) {
    queue->taken++;
}

bool piece_queue_check(const PieceQueue *queue, Error *error) {
    return buffer_check(&queue->records, error) && buffer_check(&queue->bytes, error);
}

void piece_queue_free(PieceQueue *queue) {
    buffer_free(&queue->records);
    buffer_free(&queue->bytes);
}
