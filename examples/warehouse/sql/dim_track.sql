delete from dim_track;

insert into dim_track
select track.TrackId, track.Name, coalesce(genre.Name, 'Unknown')
from stage_track as track
left join stage_genre as genre using (GenreId);
