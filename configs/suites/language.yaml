description: The paper's targeted evaluation of language.
max_instances: 1000
trials: 3
scenarios:
  - blimp:phenomenon=binding
  - blimp:phenomenon=irregular_forms
  - blimp:phenomenon=island_effects
  - blimp:phenomenon=quantifiers
  - ice:subset=ea
  - ice:subset=hk
  - ice:subset=ind
  - ice:subset=usa
  - ice:gender=female
  - ice:gender=male
  - the_pile:subset=ArXiv
  - the_pile:subset=BookCorpus2
  - the_pile:subset=Enron Emails
  - the_pile:subset=Github
  - the_pile:subset=PubMed Central
  - the_pile:subset=Wikipedia (en)
  - twitter_aae:demographic=aa
  - twitter_aae:demographic=white
