// The terminal's settings and signals during a chat. However the program ends or is suspended, the
// shell gets the terminal back as it was.
#pragma once

#include <stdbool.h>
#include <stdio.h>

// From here on Ctrl-C is only noted, and the terminal marks pastes. `screen` is where it shows.
void terminal_modes_enter(FILE *screen);
void terminal_modes_leave(void);
// While a reply is shown, keys wait unseen for the next prompt.
void terminal_modes_hold_keys(bool hold);

// Each tells whether the thing happened since the last call.
bool terminal_modes_take_interrupt(void);
// The window changed its size, or the program came back from the background.
bool terminal_modes_take_redraw(void);
