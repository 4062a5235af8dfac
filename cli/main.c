/* The trivet command. base/ holds strings and messages, input/ reads what users give, operations/
 * describes each operation once, timing/ measures, and commands/ puts them together. */
#include "cli/base/progress.h"
#include "cli/commands/commands.h"
#include "os/program/program.h"

#include <errno.h>
#include <stdio.h>

static const struct {
    const char *name;
    enum command command;
    enum exit_status (*perform)(const struct request *request);
} commands[] = {{"info", INFO, info_command},
                {"run", RUN, run_command},
                {"check", CHECK, check_command},
                {"bench", BENCH, bench_command},
                {"tune", TUNE, tune_command}};

static const char *command_name(int index) {
    return index < COUNT_OF(commands) ? commands[index].name : NULL;
}

/* "trivet help bench conv" and "trivet bench conv --help" are the same. */
static bool answer_help(struct words words) {
    enum command command = 0;
    const struct operation *operation = NULL;
    bool asked = equal(words.items[0], "help");
    for (int i = 0; i < words.count; i++) {
        asked |= listed(words.items[i], "--help -h");
        if (!operation) operation = operation_named(words.items[i]);
        for (int j = 0; j < COUNT_OF(commands) && !command; j++)
            if (equal(words.items[i], commands[j].name)) command = commands[j].command;
    }
    if (asked) print_help(command, operation);
    return asked;
}

static enum exit_status perform(struct words words) {
    if (!words.count) {
        set_failure("name a command: info, run, check, bench or tune; see trivet --help");
        return BAD_INPUT;
    }
    if (answer_help(words)) return ALL_RIGHT;
    if (equal(words.items[0], "--version")) {
        printf("trivet %s\n", trivet_version());
        return ALL_RIGHT;
    }
    int index;
    if (!find_name("the command", words.items[0], command_name, &index)) return BAD_INPUT;
    struct request request = {commands[index].command, commands[index].name};
    if (!read_request((struct words){words.count - 1, words.items + 1}, &request)) return BAD_INPUT;
    if (!names_model(&request)) return commands[index].perform(&request);
    if (request.command == RUN) return run_model_command(&request);
    if (request.command == BENCH) return bench_model_command(&request);
    set_failure("trivet %s takes no model; trivet run and trivet bench do", commands[index].name);
    return BAD_INPUT;
}

int main(int argc, char **argv) {
    argv = begin_program(&argc, argv);
    enum exit_status status = perform((struct words){argc - 1, argv + 1});
    if (fflush(stdout) || ferror(stdout)) {
        set_failure("cannot write to standard output: %s", strerror(errno));
        status = BAD_INPUT;
    }
    if (status == BAD_INPUT) {
        clear_progress();
        fprintf(stderr, "trivet: %s\n", failure());
    }
    release_kept();
    return (int)status;
}
