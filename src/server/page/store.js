// The conversations in IndexedDB, a record each, so that neither damage nor another tab's writes
// spread. A record that cannot be opened is listed, and never written.

import { faultOf } from "./conversation.js";
import { notify } from "./dom.js";

const DATABASE = "apus";
const TABLE = "conversations";

export const conversations = new Map(); // By id.
export const unreadable = new Map(); // Id to {fault, record}.

const otherTabs = new BroadcastChannel(DATABASE);
let database;

function openDatabase() {
  return new Promise((resolve, reject) => {
    // With no version given, whichever is there opens as it is.
    const request = indexedDB.open(DATABASE);
    request.onupgradeneeded = () => request.result.createObjectStore(TABLE);
    request.onerror = () => reject(request.error);
    request.onsuccess = () => {
      request.result.onversionchange = () => request.result.close();
      resolve(request.result);
    };
  });
}

// `ask` makes requests of the table. Gives their results, or null after telling the user why not.
async function transact(mode, ask) {
  try {
    database ??= await openDatabase();
    const transaction = database.transaction(TABLE, mode);
    const requests = ask(transaction.objectStore(TABLE));
    transaction.commit(); // At once: the page may be closing.
    await new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    return requests.map((request) => request.result);
  } catch (error) {
    notify(`This browser cannot keep conversations (${error?.name}). Download those you need.`);
    return null;
  }
}

function forget(id) {
  conversations.delete(id);
  unreadable.delete(id);
}

// All records, or the one of that id.
async function read(id) {
  const found = await transact("readonly", (table) => [table.getAllKeys(id), table.getAll(id)]);
  if (!found) return;
  const [ids, records] = found;
  forget(id);
  records.forEach((record, index) => {
    const fault = faultOf(record, ids[index]);
    if (fault) {
      unreadable.set(ids[index], { fault, record });
    } else {
      conversations.set(record.id, record);
    }
  });
}

// `onChange` is given the id of what another tab has saved or deleted.
export function openStore(onChange) {
  otherTabs.onmessage = async ({ data: id }) => {
    await read(id);
    onChange(id);
  };
  return read();
}

export async function saveConversation(conversation) {
  const { id } = conversation;
  conversations.set(id, conversation);
  if (await transact("readwrite", (table) => [table.put(conversation, id)])) {
    otherTabs.postMessage(id);
  }
}

export async function deleteConversation(id) {
  forget(id);
  if (await transact("readwrite", (table) => [table.delete(id)])) otherTabs.postMessage(id);
}
