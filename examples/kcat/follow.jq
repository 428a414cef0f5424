# Folds one workspace's events until its Experiment ends, and then prints each side's score.

def apply($event):
  .number = $event.number
  | if $event.type == "CommandRejected" then
      "\($event.data.command) was refused: \($event.data.reason)\n" | halt_error(1)
    elif $event.type == "ScoresRecorded" then
      .scores[$event.data.role] += [$event.data.results[].scores[].values.value | numbers]
    elif $event.type == "StatusChanged" then
      .status = $event.data.status
    else . end;

first(
  foreach (inputs | select(.workspace == $workspace)) as $event (
    {number: 0, scores: {}};
    if $event.number == .number + 1 then apply($event) else . end  # Any other is a repeat, or will come again.
  )
  | select(.status == "Finished" or .status == "Failed")
)
| if .status == "Failed" then "The Experiment failed.\n" | halt_error(3) else . end
| .status, (.scores | keys[] as $role | "\($role): \(.[$role] | add) of \(.[$role] | length) correct")
