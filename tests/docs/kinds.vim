" Writes the innermost syntax group of every character of the buffer to the file `kinds`.
let s:kinds = []
for s:line in range(1, line('$'))
  for s:column in range(1, len(getline(s:line)))
    call add(s:kinds, s:line . ':' . s:column . ' ' . synIDattr(synID(s:line, s:column, 0), 'name'))
  endfor
endfor
call writefile(s:kinds, 'kinds')
quit
