// scores + exp(mask), as an importer writes it. Either input may have one row.
func.func @main(%scores: tensor<?x8xf32, #qc.dims<a>>, %mask: tensor<?x8xf32, #qc.dims<b>>)
    -> tensor<?x8xf32, #qc.dims<j>> {
  qc.join_sizes "j" = <a, b>
  qc.require_broadcast <a> to <j>
  qc.require_broadcast <b> to <j>
  %0 = qc.exp %mask : tensor<?x8xf32, #qc.dims<b>>
  %1 = qc.broadcast %scores : tensor<?x8xf32, #qc.dims<a>> -> tensor<?x8xf32, #qc.dims<j>>
  %2 = qc.broadcast %0 : tensor<?x8xf32, #qc.dims<b>> -> tensor<?x8xf32, #qc.dims<j>>
  %3 = qc.add %1, %2 : tensor<?x8xf32, #qc.dims<j>>, tensor<?x8xf32, #qc.dims<j>>
      -> tensor<?x8xf32, #qc.dims<j>>
  return %3 : tensor<?x8xf32, #qc.dims<j>>
}
