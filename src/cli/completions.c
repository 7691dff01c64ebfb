// apus completions: a script for bash, zsh or fish, made from the tables of commands and flags.
#include "base/checked.h"
#include "base/slice.h"
#include "cli/command_table.h"
#include "cli/flag_table.h"

#define SHELL_NAMES "bash|zsh|fish"

typedef enum {
    OFFER_NOTHING,
    OFFER_WORDS,
    OFFER_FILES,
    OFFER_FOLDERS,
    OFFER_IDS,    // Of the cached models.
    OFFER_MODELS, // Those, and paths.
    OFFER_COMMANDS,
} OfferKind;

// What may stand for a flag's value or a command's argument.
typedef struct {
    OfferKind kind;
    char words[128]; // With spaces between them.
} Offer;

// Of "N|auto" and "cpu|cuda[:N]", the words are what is in lower case or digits.
static Offer offer_of_choices(const char *choices) {
    Offer offer = {OFFER_NOTHING, ""};
    for (const char *at = choices; *at; at += *at == '|') {
        size_t length = strspn(at, "abcdefghijklmnopqrstuvwxyz0123456789-");
        size_t used = strlen(offer.words);
        if (length > 0) {
            snprintf(offer.words + used, sizeof offer.words - used, "%s%.*s", used ? " " : "",
                     (int)length, at);
            offer.kind = OFFER_WORDS;
        }
        at += strcspn(at, "|");
    }
    return offer;
}

static Offer offer_of(const char *placeholder) {
    static const struct {
        const char *word;
        OfferKind kind;
    } kinds[] = {{"MODEL", OFFER_MODELS},
                 {"FILE", OFFER_FILES},
                 {"CONFIG", OFFER_FILES},
                 {"FOLDER", OFFER_FOLDERS},
                 {"COMMAND", OFFER_COMMANDS}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strstr(placeholder, kinds[i].word)) {
            return (Offer){.kind = kinds[i].kind};
        }
    }
    return offer_of_choices(strcmp(placeholder, "SHELL") == 0 ? SHELL_NAMES : placeholder);
}

static Offer offer_of_argument(const Command *command) {
    if (command->id & (COMMAND_PULL | COMMAND_RM)) {
        return (Offer){.kind = OFFER_IDS};
    }
    return offer_of(command->argument ? command->argument : "");
}

// The command's next flag at or after `*id`, or NULL.
static const FlagSpec *next_flag(const Command *command, FlagId *id) {
    while (*id < FLAG_COUNT) {
        const FlagSpec *spec = &flag_table[(*id)++];
        if (spec->commands & command->id) {
            return spec;
        }
    }
    return NULL;
}

// For use between single quotes. A backslash goes before each of `specials`.
static void print_escaped(const char *text, const char *specials) {
    for (; *text; text++) {
        if (*text == '\'') {
            fputs("'\\''", stdout);
        } else {
            printf("%s%c", strchr(specials, *text) ? "\\" : "", *text);
        }
    }
}

static void print_command_names(void) {
    for (size_t i = 0; i < command_count; i++) {
        printf("%s%s", i > 0 ? " " : "", command_table[i].name);
    }
}

static void print_bash_offer(Offer offer) {
    static const char *const settings[] = {
        [OFFER_NOTHING] = ":",
        [OFFER_WORDS] = "words='%s'",
        [OFFER_FILES] = "paths=-f",
        [OFFER_FOLDERS] = "paths=-d",
        [OFFER_IDS] = "words=$(apus list --names 2>/dev/null)",
        [OFFER_MODELS] = "words=$(apus list --names 2>/dev/null) paths=-f",
        [OFFER_COMMANDS] = "words=$commands",
    };
    printf(settings[offer.kind], offer.words);
    puts(" ;;");
}

static void print_bash_command(const Command *command) {
    const FlagSpec *spec;
    for (FlagId id = 0; (spec = next_flag(command, &id));) {
        if (spec->type != VALUE_NONE) {
            printf("    '%s %s '*) ", command->name, spec->name);
            print_bash_offer(offer_of(spec->placeholder));
        }
    }
    printf("    '%s '*' -'*) words='", command->name);
    for (FlagId id = 0; (spec = next_flag(command, &id));) {
        printf(" %s", spec->name);
    }
    printf("' ;;\n    '%s '*) ", command->name);
    print_bash_offer(offer_of_argument(command));
}

static void print_bash(void) {
    fputs("_apus() {\n    local commands='", stdout);
    print_command_names();
    puts("'\n"
         "    local command=${COMP_WORDS[1]} current=${COMP_WORDS[COMP_CWORD]}\n"
         "    local previous=${COMP_WORDS[COMP_CWORD-1]} words= paths=\n"
         "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD-2]}\n"
         "    [[ $current == = ]] && current=\n"
         "    [[ $command == -* ]] && command=serve\n"
         "    [[ $COMP_CWORD == 1 && $current != -* ]] && command=help\n"
         "    case \"$command $previous $current\" in");
    for (size_t i = 0; i < command_count; i++) {
        print_bash_command(&command_table[i]);
    }
    puts("    esac\n"
         "    mapfile -t COMPREPLY < <(compgen -W \"$words\" $paths -- \"$current\")\n"
         "    [[ -z $paths ]] || compopt -o filenames 2>/dev/null\n"
         "    return 0\n"
         "}\n"
         "complete -F _apus apus");
}

static void print_zsh_offer(const char *label, Offer offer) {
    static const char *const actions[] = {
        [OFFER_NOTHING] = " ",
        [OFFER_WORDS] = "(%s)",
        [OFFER_FILES] = "_files",
        [OFFER_FOLDERS] = "_files -/",
        [OFFER_IDS] = "_apus_ids",
        [OFFER_MODELS] = "_apus_models",
        [OFFER_COMMANDS] = "_apus_commands",
    };
    putchar(':');
    print_escaped(label, ":");
    putchar(':');
    printf(actions[offer.kind], offer.words);
}

static void print_zsh_command(const Command *command) {
    printf("    %s) _arguments -S", command->name);
    const FlagSpec *spec;
    for (FlagId id = 0; (spec = next_flag(command, &id));) {
        printf(" \\\n        '%s%s%s[", spec->type == VALUE_TEXTS ? "*" : "", spec->name,
               spec->type == VALUE_NONE ? "" : "=");
        print_escaped(spec->help, "[]:\\");
        putchar(']');
        if (spec->type != VALUE_NONE) {
            print_zsh_offer(spec->placeholder, offer_of(spec->placeholder));
        }
        putchar('\'');
    }
    if (offer_of_argument(command).kind != OFFER_NOTHING) {
        fputs(" \\\n        '1", stdout);
        print_zsh_offer(command->argument, offer_of_argument(command));
        putchar('\'');
    }
    puts(" ;;");
}

static void print_zsh(void) {
    puts("#compdef apus\n"
         "_apus_ids() { compadd \"$@\" -- ${(f)\"$(apus list --names 2>/dev/null)\"} }\n"
         "_apus_models() { _alternative 'models:model:_apus_ids' 'files:path:_files' }\n"
         "_apus_commands() {\n"
         "    local -a names=(");
    for (size_t i = 0; i < command_count; i++) {
        printf("        '%s:", command_table[i].name);
        print_escaped(command_table[i].summary, "");
        puts("'");
    }
    puts("    )\n"
         "    _describe command names\n"
         "}\n"
         "_apus() {\n"
         "    local command=serve\n"
         "    if [[ $words[2] != -* ]]; then\n"
         "        (( CURRENT == 2 )) && { _apus_commands; return }\n"
         "        command=$words[2]\n"
         "        shift words\n"
         "        (( CURRENT-- ))\n"
         "    fi\n"
         "    case $command in");
    for (size_t i = 0; i < command_count; i++) {
        print_zsh_command(&command_table[i]);
    }
    puts("    esac\n"
         "}\n"
         "if [[ $funcstack[1] == _apus ]]; then _apus \"$@\"; else compdef _apus apus; fi");
}

static void print_fish_offer(Offer offer) {
    static const char *const options[] = {
        [OFFER_NOTHING] = " -f",
        [OFFER_WORDS] = " -f -a '%s'",
        [OFFER_FILES] = " -F",
        [OFFER_FOLDERS] = " -f -a '(__fish_complete_directories)'",
        [OFFER_IDS] = " -f -a '(apus list --names 2>/dev/null)'",
        [OFFER_MODELS] = " -F -a '(apus list --names 2>/dev/null)'",
        [OFFER_COMMANDS] = " -f -a '(__apus_commands)'",
    };
    printf(options[offer.kind], offer.words);
}

static void print_fish_command(const Command *command) {
    printf("complete -c apus -n '__apus_is %s'", command->name);
    print_fish_offer(offer_of_argument(command));
    const FlagSpec *spec;
    for (FlagId id = 0; (spec = next_flag(command, &id));) {
        printf("\ncomplete -c apus -n '__apus_is %s' -l %s", command->name, spec->name + 2);
        if (spec->type != VALUE_NONE) {
            fputs(" -r", stdout);
            print_fish_offer(offer_of(spec->placeholder));
        }
        fputs(" -d '", stdout);
        print_escaped(spec->help, "\\");
        putchar('\'');
    }
    putchar('\n');
}

static void print_fish(void) {
    puts("function __apus_is\n"
         "    set -l words (commandline -opc) (commandline -ct)\n"
         "    string match -q -- '-*' \"$words[2]\"; and test $argv[1] = serve; and return\n"
         "    test \"$words[2]\" = $argv[1]; and not __apus_is_first\n"
         "end\n"
         "function __apus_is_first\n"
         "    test (count (commandline -opc)) = 1\n"
         "end\n"
         "function __apus_commands");
    for (size_t i = 0; i < command_count; i++) {
        printf("    printf '%%s\\t%%s\\n' %s '", command_table[i].name);
        print_escaped(command_table[i].summary, "\\");
        puts("'");
    }
    puts("end\n"
         "complete -c apus -n __apus_is_first -f -a '(__apus_commands)'");
    for (size_t i = 0; i < command_count; i++) {
        print_fish_command(&command_table[i]);
    }
}

bool command_completions(const Invocation *invocation, Error *error) {
    static const struct {
        const char *name;
        void (*print)(void);
    } shells[] = {{"bash", print_bash}, {"zsh", print_zsh}, {"fish", print_fish}};
    const char *name = invocation->flags->argument;
    for (size_t i = 0; i < COUNT_OF(shells); i++) {
        if (strcmp(name, shells[i].name) == 0) {
            shells[i].print();
            return true;
        }
    }
    return error_set(error, ERROR_INVALID, "SHELL is one of " SHELL_NAMES ", not '%s'", name);
}
