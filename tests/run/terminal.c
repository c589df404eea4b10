/* Runs a command on a terminal of its own, presses Ctrl-C once it has written something, and gives
 * its status as a shell would. */
#define _DEFAULT_SOURCE
#include <pty.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char** arguments) {
  int terminal, status;
  char letter;
  const pid_t command = count > 1 ? forkpty(&terminal, NULL, NULL, NULL) : -1;
  if (command == 0) {
    signal(SIGINT, SIG_DFL);
    execvp(arguments[1], arguments + 1);
    _exit(127);
  }
  if (command < 0 || read(terminal, &letter, 1) != 1 || write(terminal, "\003", 1) != 1) return 1;
  if (waitpid(command, &status, 0) != command) return 1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
