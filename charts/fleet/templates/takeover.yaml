{{- /* Checks for an upgrade from Fleet's chart. They make no object. */}}
{{- range $name := list "image" "agentImage" }}
{{- if regexMatch "(^|/)rancher/fleet(-agent)?$" (get $.Values $name).repository }}
{{- fail (printf "%s.repository names Fleet's image: take image and agentImage out of the values, and do not pass --reuse-values" $name) }}
{{- end }}
{{- end }}
{{- /* Fleet's controller would read our settings at once, and install our image under its own command on every cluster. */}}
{{- $running := list }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
{{- $container := first .spec.template.spec.containers }}
{{- $command := concat ($container.command | default list) ($container.args | default list) }}
{{- if and (has "fleetcontroller" $command) (or .spec.replicas .status.replicas) }}
{{- $running = append $running .metadata.name }}
{{- end }}
{{- end }}
{{- if $running }}
{{- fail (printf "Fleet's controllers still run. Stop them first, which leaves all agents and workloads running: kubectl -n %s delete deployment %s --cascade=foreground" .Release.Namespace (join " " $running)) }}
{{- end }}
