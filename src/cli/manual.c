// apus manual: the page apus(1), made from the tables of commands and flags.
#include "cli/command_table.h"
#include "cli/flag_table.h"

static const char HEAD[] =
    ".TH APUS 1 \"\" \"apus " APUS_VERSION "\" \"User Commands\"\n"
    ".nh\n"
    ".ad l\n"
    ".SH NAME\n"
    "apus \\- run and serve language models\n"
    ".SH SYNOPSIS\n"
    "\\fBapus\\fR \\fICOMMAND\\fR [\\fIFLAGS\\fR]\n"
    ".br\n"
    "\\fBapus \\-\\-version\\fR\n"
    ".SH DESCRIPTION\n"
    "Apus runs Hugging Face and MLX checkpoints on the CPU or an NVIDIA GPU.\n"
    "Flags with no command mean \\fBserve\\fR.\n"
    "A flag is written \\fB\\-\\-flag value\\fR or \\fB\\-\\-flag=value\\fR,\n"
    "and \\fB\\-\\-\\fR ends the flags.\n"
    "Results go to standard output, and the log to standard error.\n"
    ".SH COMMANDS\n";

static const char TAIL[] =
    ".SH ENVIRONMENT\n"
    ".TP\n"
    "\\fBHF_HOME\\fR, \\fBHF_HUB_CACHE\\fR\n"
    "Where models are kept (default: ~/.cache/huggingface, and hub in it)\n"
    ".TP\n"
    "\\fBHF_TOKEN\\fR, \\fBHF_ENDPOINT\\fR, \\fBHF_HUB_OFFLINE\\fR\n"
    "As for the Hugging Face tools\n"
    ".TP\n"
    "\\fBNO_COLOR\\fR\n"
    "Keeps the chat from dimming text\n"
    ".SH EXIT STATUS\n"
    "0 for success, 2 for a wrong command line, and 1 for any other failure.\n";

// Roff would set a hyphen and a quote that cannot be pasted into a shell.
static void print_roff(const char *text) {
    fputs("\\&", stdout);
    for (; *text; text++) {
        if (*text == '-') {
            fputs("\\-", stdout);
        } else if (*text == '\'') {
            fputs("\\(aq", stdout);
        } else if (*text == '\\') {
            fputs("\\e", stdout);
        } else {
            putchar(*text);
        }
    }
}

static void print_flag(const FlagSpec *spec, CommandId command) {
    fputs(".TP\n\\fB", stdout);
    print_roff(spec->name);
    fputs("\\fR \\fI", stdout);
    print_roff(spec->placeholder);
    puts("\\fR");
    print_roff(spec->help);
    if (spec->fallback) {
        fputs(" (default: ", stdout);
        print_roff(spec->fallback);
        putchar(')');
    }
    puts(spec->required & command ? " (required)" : "");
}

static void print_command(const Command *command) {
    printf(".SS apus %s [FLAGS] %s\n", command->name, command->argument ? command->argument : "");
    print_roff(command->summary);
    printf(". For example:\n.IP\napus %s ", command->name);
    print_roff(command->example);
    putchar('\n');
    for (FlagId id = 0; id < FLAG_COUNT; id++) {
        if (flag_table[id].commands & command->id) {
            print_flag(&flag_table[id], command->id);
        }
    }
}

bool command_manual(const Invocation *invocation, Error *error) {
    (void)invocation;
    (void)error;
    fputs(HEAD, stdout);
    for (size_t i = 0; i < command_count; i++) {
        print_command(&command_table[i]);
    }
    fputs(TAIL, stdout);
    return true;
}
