// The table of routes, and a request's way through it. These are the callbacks of HttpOptions: the
// context is a Service, and an exchange's state is a Call.
#pragma once

#include "server/call.h"

void routes_screen(void *service, HttpExchange *exchange);
// Finds the route, parses the body, waits for the model, runs the handler and turns a failure into
// a response.
void routes_answer(void *service, HttpExchange *exchange);
void routes_finish(void *service, HttpExchange *exchange);
