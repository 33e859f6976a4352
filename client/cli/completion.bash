# shellcheck shell=bash
# Bash completion for gemm-client. Commands, flags and their choices come from its --help.

_gemm_client() {
  local program=${1/#\~/$HOME} word=$2 previous=$3 help command="" one flags kind words=""
  help=$("$program" --help 2>/dev/null) || return
  local commands
  commands=$(sed -n '/^Commands:/,/^$/s/^  \([a-z]\+\) .*/\1/p' <<<"$help")
  for one in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    if grep -qxF -e "$one" <<<"$commands"; then
      command=$one
      help+=$'\n'$("$program" "$command" --help)
      break
    fi
  done
  # One line for each flag: its name, and the kind of value that it takes, if any.
  flags=$(sed -En 's/^  (-[a-z], )?(--[a-z0-9-]+)( [^ ]+)?.*/\2\3/p' <<<"$help")

  # Bash makes words of their own of the = in --dtype=f32 and in --row-names a=yes.
  local at=$((COMP_CWORD - 1))
  if [[ ${COMP_WORDS[COMP_CWORD]} == = || $previous == = ]]; then
    while ((at > 0)) && [[ ${COMP_WORDS[at]} != -* ]]; do ((at--)); done
    previous=${COMP_WORDS[at]}
  fi
  [[ $previous == -o ]] && previous=--output
  kind=$(FLAG=$previous awk '$1 == ENVIRON["FLAG"] { print $2 }' <<<"$flags")

  case $kind in
    *'|'*) kind=${kind%|N} && words=${kind//|/ } ;;
    TYPE) words="f64 f32 f16 bf16 f8e4m3 f8e5m2 c128 c64 i8 i32 i64" ;;
    OPERAND | OUT | FILE) compopt -o default 2>/dev/null ;;
    "")
      if [[ $word == -* ]]; then
        words=$(cut -d ' ' -f 1 <<<"$flags")
      elif [[ -z $command ]]; then
        words=$commands
      elif [[ $command == run ]]; then
        compopt -o default -o bashdefault 2>/dev/null
      elif grep -qx Operands: <<<"$help"; then
        compopt -o default 2>/dev/null
      fi
      ;;
  esac
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -F _gemm_client gemm-client
